-- The exact operating point at each occupied bin's edge, from a relation shaped like score_counts whose bins do not overlap.
create or replace macro curve_of(counts) as table
with exact as (select *, 0 as unsure from query_table(counts))

select * exclude (unsure) from points_of(exact);
