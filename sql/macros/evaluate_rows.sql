-- Exact confusion counts, ratios and ROC AUC over any table of predictions: evaluate_rows('p.parquet', y = 'spam', p, per := region).
create or replace macro evaluate_rows(predictions, is_positive, predicted, cut := 0.5, per := null, weighing := 1) as table
with valid as (
    select per as slice_value,
        predicted::double as score_high,
        weighing::double as row_weight,
        case
            when is_positive::double in (0, 1, -1) then is_positive::double = 1
            else error('A label must be boolean, 0/1 or -1/1. Pass a condition, such as outcome = ''fraud''.')
        end as actual,
        predicted::double > if(typeof(predicted) = 'FLOAT' and cut::float <> 1, cut::float::double, cut::double) as flagged
    from query_table(predictions)
    where is_number(is_positive) and is_number(predicted) and is_number(weighing)
),

counts as (
    select null as model, null as slice, slice_value, score_high, score_high as score_low, score_high as only_score,
        null::double as score_sum, flagged,
        if(row_weight < 0, error('A weight must not be negative.'), row_weight) * actual::int as positives,
        row_weight * (not actual)::int as negatives
    from valid
),

confusion_counts as (
    select slice_value, count(*) as n,
        sum(if(flagged, positives, 0)) as tp, sum(if(flagged, negatives, 0)) as fp,
        sum(if(flagged, 0, positives)) as fn, sum(if(flagged, 0, negatives)) as tn
    from counts
    group by all
)

select confusion_counts.slice_value as key, n, tp, fp, fn, tn, unnest(ratios_of(tp, fp, fn, tn)), roc_auc, average_precision, ks
from confusion_counts
left join ranking_of(counts) as ranking on confusion_counts.slice_value is not distinct from ranking.slice_value;
