-- The figures of a two-class model, from `grouped(grp, label, weight, score, score_bits, prediction)`.
-- `cuts` has each threshold as a float of each width holds it, and the suffix of its counts' names.
with labelled as (
    select grp, 1 as class, label = 1 as positive, weight, score, score_bits, prediction from grouped where label >= 0
),
scored as (
    from labelled where score is not null
),
judged as (
    select grp, suffix, positive, weight, score > cut as flagged from scored join cuts using (score_bits)
    union all
    select grp, '', positive, weight, prediction = 1 from labelled where $logged
),
confusion as (
    select
        grp,
        suffix,
        fsum(weight * (positive and flagged)::int) as tp,
        fsum(weight * (not positive and flagged)::int) as fp,
        fsum(weight * (positive and not flagged)::int) as fn,
        fsum(weight * (not positive and not flagged)::int) as tn
    from judged
    group by grp, suffix
),
of_true_class as (
    select grp, weight, if(positive, score, 1 - score) as probability from scored where not $raw
)
select grp, cell || suffix as metric, value from confusion unpivot (value for cell in (tp, fp, fn, tn))
union all
select grp, 'roc_auc', roc_auc from auc_in(scored)
union all
select grp, 'log_loss', fsum(-weight * ln(least(greatest(probability, 2 ** -52), 1 - 2 ** -52))) / nullif(fsum(weight), 0)
from of_true_class
group by grp
