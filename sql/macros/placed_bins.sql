-- A relation shaped like score_counts, with the narrowest range (low, high] that each row's scores are known to lie in.
create or replace macro placed_bins(counts) as table
with with_high as (
    select *,
        case
            when only_score is null then score_high
            -- Releases before 0.4.0 put a float32 or float16 1.0 in a bin just under it.
            when only_score = 1 then 1
            -- A float32 may be just above the edge that it counts as. The lowest double stands in for -infinity.
            else greatest(least(only_score, score_high), -1.7976931348623157e308)
        end as high
    from query_table(counts)
    where positives + negatives > 0
)

select *, if(only_score is null, score_low, nextafter(high, '-infinity'::double)) as low from with_high;
