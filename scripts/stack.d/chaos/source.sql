-- Makes pgbench's tables tell how many changes each row has had, so that the source itself says what
-- the queue and the webhook must have received.

create function count_change() returns trigger language plpgsql as $$
begin
  new.version := old.version + 1;
  return new;
end $$;

alter table pgbench_branches add version bigint not null default 0;
alter table pgbench_tellers add version bigint not null default 0;
alter table pgbench_accounts add version bigint not null default 0;
create trigger count_change before update on pgbench_branches for each row execute function count_change();
create trigger count_change before update on pgbench_tellers for each row execute function count_change();
create trigger count_change before update on pgbench_accounts for each row execute function count_change();

-- It names a row for the comparison, and is no key: the table stays keyless.
alter table pgbench_history add hid bigserial, add version bigint not null default 0;

-- Few rows, so that each changes often and a change out of order shows.
insert into pgbench_branches (bid, bbalance) select n, 0 from generate_series(1, 4) n;
insert into pgbench_tellers (tid, bid, tbalance) select n, n % 4 + 1, 0 from generate_series(1, 20) n;
insert into pgbench_accounts (aid, bid, abalance) select n, n % 4 + 1, 0 from generate_series(1, 500) n;
insert into pgbench_history (tid, bid, aid, delta, mtime) values (1, 1, 1, 0, now());

-- Rows that are deleted and change their keys, with a TOAST value that no update touches. No key is used twice. A row
-- counts from 0 under each key, and `gone` has the count at which a key's delete came.
create table documents (
  id bigserial primary key,
  slot int not null,
  version bigint not null default 0,
  body text not null default (repeat(md5(random()::text), 100))
);
alter table documents alter body set storage external;
create table gone (id bigint primary key, version bigint not null);

create function count_document_change() returns trigger language plpgsql as $$
begin
  if tg_op = 'DELETE' or new.id <> old.id then
    insert into gone values (old.id, old.version + 1);
  end if;
  if tg_op = 'DELETE' then
    return old;
  end if;
  new.version := case when new.id = old.id then old.version + 1 else 0 end;
  return new;
end $$;
create trigger count_change before update or delete on documents for each row execute function count_document_change();

insert into documents (slot) select generate_series(1, 40);
insert into gone values (0, 0);
