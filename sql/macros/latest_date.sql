-- The latest date that has labelled rows, in any model.
create or replace macro latest_date() as (select max(date) from partitions where n > 0);
