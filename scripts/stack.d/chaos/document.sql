-- Updates a document, gives it a new key, or replaces it.
\set slot random(1, 40)
\set action random(1, 5)
\if :action = 1
update documents set id = default where slot = :slot;
\elif :action = 2
with deleted as (delete from documents where slot = :slot returning slot) insert into documents (slot) table deleted;
\else
update documents set slot = slot where slot = :slot;
\endif
