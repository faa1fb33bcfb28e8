-- The ROC and precision-recall curves of each model and group, pooled over a range of dates.
create or replace macro pooled_curve(first, last) as table
with chosen as not materialized (from score_counts where date between first::date and last::date),

-- Most models split no bin, and then a plain sum is several times quicker than pooled_bins.
split_models as (
    select distinct model from chosen where slice = 'all'
    group by model, bin
    having min(score_high) < max(score_high) or min(score_low) < max(score_low) or bool_or(only_score = 1 and score_high < 1)
),

overlapping as (from chosen semi join split_models using (model)),

pooled as (
    select model, null as date, slice, slice_value, score_low, score_high,
        sum(positives) as positives, sum(negatives) as negatives, 0::double as unsure
    from chosen anti join split_models using (model)
    group by all
    union all by name
    from pooled_bins(overlapping)
)

select * exclude (date) from points_of(pooled);
