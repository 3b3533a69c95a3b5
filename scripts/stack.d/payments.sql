-- A new payment
insert into transaction (id, customer, amount) values (2, 'grace', 87.50);
-- It is corrected and settled
update transaction set amount = 77.50, status = 'settled' where id = 2;
-- The first payment is deleted
delete from transaction where id = 1;
-- The webhook fails once, and is retried
insert into transaction (id, customer, amount) values (3, 'flaky', 19.99);
-- The webhook refuses a payment; the other two sinks still take it
insert into transaction (id, customer, amount) values (4, 'unknown', 250.00);
-- The next payment is not held up
insert into transaction (id, customer, amount) values (5, 'linus', 0.10);
