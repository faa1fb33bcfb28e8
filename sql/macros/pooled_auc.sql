-- ROC AUC with its bound for any grouping and filter of score_counts: pooled_auc(month(date), slice = 'all' and model = 'm').
create or replace macro pooled_auc(per, keep) as table
with kept as (
    select per as key, slice, score_low, score_high, only_score, positives, negatives from score_counts where keep
),

-- Each slicing holds every row once, so two of them would hold it twice.
checked as (
    select key, if(min(slice) = max(slice), 1, error('Keep one slice, such as slice = ''all'', or group by slice.')) as once
    from kept
    group by key
),

pooled as (
    select null as model, null as slice, kept.key as slice_value, score_low, score_high, only_score,
        positives * once as positives, negatives, null::double as score_sum
    from kept join checked on kept.key is not distinct from checked.key
)

select slice_value as key, positives, negatives, roc_auc, roc_auc_error from ranking_of(pooled);
