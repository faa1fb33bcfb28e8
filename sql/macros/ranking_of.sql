-- ROC AUC, its error bound, average precision, KS and ECE from a relation shaped like score_counts.
create or replace macro ranking_of(counts) as table
with bins as (
    select model, slice, slice_value, score_high,
        sum(positives) as positives,
        sum(negatives) as negatives,
        sum(positives) - sum(score_sum) as surprise,
        -- Rows of one and the same score truly tie. Any others are in an order that we no longer know.
        count(only_score) < count(*) or min(only_score) < max(only_score) as unordered
    from query_table(counts)
    where positives + negatives > 0
    group by all
),

swept as (
    select *,
        sum(positives) over downwards as tp,
        sum(negatives) over downwards as fp,
        sum(positives) over whole as all_positives,
        sum(negatives) over whole as all_negatives,
        sum(surprise) over (partition by model, slice, slice_value, decile_of(score_high)) as decile_surprise
    from bins
    window whole as (partition by model, slice, slice_value),
        downwards as (whole order by score_high desc rows unbounded preceding)
)

select model, slice, slice_value,
    sum(negatives * (tp - positives / 2)) / nullif(sum(positives) * sum(negatives), 0) as roc_auc,
    sum(if(unordered, positives * negatives / 2, 0)) / nullif(sum(positives) * sum(negatives), 0) as roc_auc_error,
    sum(positives * tp / (tp + fp)) / nullif(sum(positives), 0) as average_precision,
    max(abs(tp / nullif(all_positives, 0) - fp / nullif(all_negatives, 0))) as ks,
    sum(surprise * sign(decile_surprise)) / sum(positives + negatives) as ece,
    sum(positives) as positives,
    sum(negatives) as negatives
from swept
group by all;
