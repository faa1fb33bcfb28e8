-- The operating point at each edge of bins that do not overlap, and that say how much weight is `unsure` at it.
create or replace macro points_of(counts) as table
with swept as (
    select model, date, slice, slice_value, score_low, score_high, positives, negatives, unsure,
        coalesce(sum(positives) over higher, 0) as tp,
        coalesce(sum(negatives) over higher, 0) as fp,
        sum(positives) over not_higher as fn,
        sum(negatives) over not_higher as tn,
        row_number() over not_higher = 1 as is_lowest
    from query_table(counts)
    where positives + negatives > 0
    window one as (partition by model, date, slice, slice_value order by score_high),
        higher as (one rows between 1 following and unbounded following),
        not_higher as (one rows unbounded preceding)
),

-- The lowest bin also gives the point at which every row is predicted positive.
points as (
    select model, date, slice, slice_value,
        if(below, score_low, score_high) as threshold,
        tp + if(below, fn, 0) as tp, fp + if(below, tn, 0) as fp,
        if(below, 0, fn) as fn, if(below, 0, tn) as tn,
        if(below, 0, unsure) as unsure
    from (select *, unnest(if(is_lowest, [false, true], [false])) as below from swept)
)

select * exclude (unsure),
    recall_of(tp, fp, fn, tn) as recall,
    fpr_of(tp, fp, fn, tn) as fpr,
    precision_of(tp, fp, fn, tn) as precision,
    f1_of(tp, fp, fn, tn) as f1,
    accuracy_of(tp, fp, fn, tn) as accuracy,
    unsure
from points;
