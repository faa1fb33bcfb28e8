-- ROC AUC, its error bound, average precision, KS and ECE from a relation shaped like score_counts.
create or replace macro ranking_of(counts) as table
with given as not materialized (from query_table(counts)),

bins as (
    select model, slice, slice_value, low, high,
        sum(positives) as positives,
        sum(negatives) as negatives,
        sum(positives) - sum(score_sum) as surprise,
        -- Rows of one and the same score truly tie. Any others are in an order that we no longer know.
        count(only_score) < count(*) or min(only_score) < max(only_score) as unordered
    from placed_bins(given)
    group by all
),

with_deciles as (
    select *, sum(surprise) over (partition by model, slice, slice_value, decile_of(high)) as decile_surprise from bins
),

-- Two dates may have split a bin differently, so bins can overlap. Going down the scores, each opens and later closes.
swept as (
    select *,
        sum(positives * opens::int) over downwards as opened_positives,
        sum(negatives * opens::int) over downwards as opened_negatives,
        sum(positives * (not opens)::int) over downwards as closed_positives,
        sum(negatives * (not opens)::int) over downwards as closed_negatives,
        sum(if(opens, 1, -1)) over downwards > 1 as is_overlapped,
        sum(positives * opens::int) over whole as all_positives,
        sum(negatives * opens::int) over whole as all_negatives
    from (select *, unnest([true, false]) as opens from with_deciles)
    window whole as (partition by model, slice, slice_value),
        downwards as (whole order by if(opens, high, low) desc, opens, low, high rows unbounded preceding)
),

-- A bin that opens is below those that have closed. Its pairs with those still open count half, and so do its own.
judged as (
    select *,
        if(is_overlapped, positives * (opened_negatives - closed_negatives - negatives), 0)
        + if(is_overlapped, negatives * (opened_positives - closed_positives - positives), 0) as shared_pairs,
        (opened_positives + closed_positives) / 2 as tp,
        (opened_negatives + closed_negatives) / 2 as fp
    from swept
),

ranking as (
    select model, slice, slice_value,
        any_value(all_positives) as positives,
        any_value(all_negatives) as negatives,
        nullif(any_value(all_positives * all_negatives), 0) as pairs,
        sum(judged.negatives * (closed_positives + judged.positives / 2) + shared_pairs / 2) filter (opens) as right_pairs,
        sum(shared_pairs + judged.positives * judged.negatives * unordered::int) filter (opens) as unknown_pairs,
        sum(judged.positives * tp / (tp + fp)) filter (not opens) as precision_sum,
        max(abs(tp / nullif(all_positives, 0) - fp / nullif(all_negatives, 0))) filter (not opens) as ks,
        sum(surprise * sign(decile_surprise)) filter (opens) as gap
    from judged
    group by model, slice, slice_value
)

select model, slice, slice_value,
    right_pairs / pairs as roc_auc,
    unknown_pairs / 2 / pairs as roc_auc_error,
    precision_sum / nullif(positives, 0) as average_precision,
    ks,
    gap / (positives + negatives) as ece,
    positives,
    negatives
from ranking;
