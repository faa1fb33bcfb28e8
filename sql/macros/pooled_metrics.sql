-- Counts, ratios and ROC AUC for each model and group, pooled over a range of dates.
create or replace macro pooled_metrics(first, last) as table
with days as (
    -- Releases before 0.4.0 stored neither column: every valid row had a score.
    select * replace (coalesce(n_unscored, 0) as n_unscored, coalesce(scored_weight, weight) as scored_weight)
    from metrics
    where date between first::date and last::date
),

totals as (
    select model, slice, slice_value,
        count(*) as days,
        sum(n_rows)::bigint as n_rows,
        sum(n)::bigint as n,
        sum(n_unlabelled)::bigint as n_unlabelled,
        sum(n_invalid)::bigint as n_invalid,
        sum(n) / nullif(sum(n + n_unlabelled), 0) as label_coverage,
        sum(weight) as weight,
        sum(positives) as positives,
        sum(negatives) as negatives,
        if(count(threshold) = count(*) and min(threshold) = max(threshold), min(threshold), null) as threshold,
        sum(tp) as tp, sum(fp) as fp, sum(fn) as fn, sum(tn) as tn,
        sum(cost) as cost,
        sum(accuracy * weight) / nullif(sum(weight), 0) as share_right,
        sum(log_loss * scored_weight) / nullif(sum(scored_weight), 0) as log_loss,
        sum(brier * scored_weight) / nullif(sum(scored_weight), 0) as brier,
        sum(mean_score * scored_weight) / nullif(sum(scored_weight), 0) as mean_score,
        sum(n_unscored)::bigint as n_unscored,
        sum(scored_weight) as scored_weight,
        min(score_type) = max(score_type) as one_scale,
        bool_or(score_type = 'raw') as any_raw
    from days
    group by all
),

counts as not materialized (from score_counts where date between first::date and last::date),

joined as (
    select totals.*,
        unnest(ratios_of(tp, fp, fn, tn)),
        if(one_scale, roc_auc, null) as roc_auc,
        if(one_scale, roc_auc_error, null) as roc_auc_error,
        if(one_scale, average_precision, null) as average_precision,
        if(one_scale, ks, null) as ks,
        if(any_raw, null, ece) as ece
    from totals
    left join ranking_of(counts) as ranking
        on totals.model = ranking.model and totals.slice = ranking.slice
        and totals.slice_value is not distinct from ranking.slice_value
)

select * exclude (share_right, one_scale, any_raw, n_unscored, scored_weight) replace (
    coalesce(accuracy, share_right) as accuracy,
    if(any_raw, null, log_loss) as log_loss,
    if(any_raw, null, brier) as brier
), n_unscored, scored_weight
from joined;
