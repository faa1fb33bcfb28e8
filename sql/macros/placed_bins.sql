-- A relation shaped like score_counts, pooled over its dates, with the range (low, high] that each bin's scores lie in.
create or replace macro placed_bins(counts) as table
with alike as (
    select model, slice, slice_value, score_low, score_high,
        sum(positives) as positives, sum(negatives) as negatives, sum(score_sum) as score_sum,
        if(count(only_score) = count(*) and min(only_score) = max(only_score), min(only_score), null) as only_score
    from query_table(counts) as stored
    where stored.positives + stored.negatives > 0
    -- A score that ten rows of a date share stays apart from other dates' scores in its bin. Rarer ones are too many.
    group by model, slice, slice_value, score_low, score_high, if(stored.positives + stored.negatives >= 10, stored.only_score, null)
),

with_high as (
    select *,
        case
            when only_score is null then score_high
            -- Releases before 0.4.0 put a float32 or float16 1.0 in a bin just under it.
            when only_score = 1 then 1
            -- A float32 may be just above the edge that it counts as. The lowest double stands in for -infinity.
            else greatest(least(only_score, score_high), -1.7976931348623157e308)
        end as high
    from alike
)

select *, if(only_score is null, score_low, nextafter(high, '-infinity'::double)) as low from with_high;
