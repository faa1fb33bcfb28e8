-- The ROC and precision-recall curves of each model and group, pooled over a range of dates.
create or replace macro pooled_curve(first, last) as table
with counts as (
    select model, null as date, slice, slice_value, score_low, score_high,
        sum(positives) as positives, sum(negatives) as negatives
    from score_counts
    where date between first::date and last::date
    group by all
)

select * exclude (date) from curve_of(counts);
