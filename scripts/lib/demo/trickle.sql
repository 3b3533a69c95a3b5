-- The payments of a demo that is kept running: each second a few arrive, and the earlier ones are settled.

-- Updates then carry the old row, for the console's before and after.
alter table transaction replica identity full;

with settled as (
    update transaction set status = 'settled' where status = 'pending' and id > 100
)
insert into transaction (id, customer, amount)
select (select greatest(max(id), 100) from transaction) + n,
       (array['ada', 'grace', 'linus', 'edsger', 'barbara', 'ken'])[1 + floor(random() * 6)],
       1 + random() * 200
from generate_series(1, 1 + floor(random() * 3)::int) as n
\watch 1
