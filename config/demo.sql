-- The demo's source database, as it stands before Debezium first connects.
create table transaction (
    id         bigint primary key,
    customer   text not null,
    amount     numeric(12, 2) not null,
    currency   text not null default 'EUR',
    status     text not null default 'pending',
    created_at timestamptz not null default now()
);

insert into transaction (id, customer, amount, status) values (1, 'ada', 12.00, 'settled');
