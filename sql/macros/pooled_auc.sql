-- ROC AUC with its bound for any grouping and filter of score_counts: pooled_auc(month(date), slice = 'all' and model = 'm').
create or replace macro pooled_auc(per, keep) as table
with bins as (
    select per as key, score_high,
        -- Each slicing holds every row once, so two of them would hold it twice.
        if(min(slice) = max(slice), sum(positives), error('Keep one slice, such as slice = ''all'', or group by slice.')) as positives,
        sum(negatives) as negatives,
        if(count(only_score) = count(*) and min(only_score) = max(only_score), min(only_score), null) as only_score
    from score_counts
    where keep
    group by all
),

counts as (select null as model, null as slice, key as slice_value, null::double as score_sum, * from bins)

select slice_value as key, positives, negatives, roc_auc, roc_auc_error from ranking_of(counts);
