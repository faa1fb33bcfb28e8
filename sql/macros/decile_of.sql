-- Which of ten equal-width bins, from 1 to 10, a probability falls in. A bin includes its upper edge.
create or replace macro decile_of(score) as least(greatest(ceil(score * 10), 1), 10);
