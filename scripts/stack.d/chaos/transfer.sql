-- pgbench's usual transaction, on the few rows of source.sql.
\set account random(1, 500)
\set teller random(1, 20)
\set branch random(1, 4)
\set amount random(-5000, 5000)
begin;
update pgbench_accounts set abalance = abalance + :amount where aid = :account;
update pgbench_tellers set tbalance = tbalance + :amount where tid = :teller;
update pgbench_branches set bbalance = bbalance + :amount where bid = :branch;
insert into pgbench_history (tid, bid, aid, delta, mtime) values (:teller, :branch, :account, :amount, now());
commit;
