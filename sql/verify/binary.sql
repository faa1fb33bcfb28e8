-- The figures of a two-class model, from `grouped(grp, label, weight, score, score_bits)`.
-- `cuts` has each threshold as a float of each width holds it, and the suffix of its counts' names.
with labelled as (
    select grp, 1 as class, label = 1 as positive, weight, score, score_bits from grouped where label >= 0
),
confusion as (
    select
        grp,
        suffix,
        fsum(weight * (positive and score > cut)::int) as tp,
        fsum(weight * (not positive and score > cut)::int) as fp,
        fsum(weight * (positive and score <= cut)::int) as fn,
        fsum(weight * (not positive and score <= cut)::int) as tn
    from labelled join cuts using (score_bits)
    group by grp, suffix
),
of_true_class as (
    select grp, weight, if(positive, score, 1 - score) as probability from labelled where not $raw
)
select grp, cell || suffix as metric, value from confusion unpivot (value for cell in (tp, fp, fn, tn))
union all
select grp, 'roc_auc', roc_auc from auc_in(labelled)
union all
select grp, 'log_loss', fsum(-weight * ln(least(greatest(probability, 2 ** -52), 1 - 2 ** -52))) / nullif(fsum(weight), 0)
from of_true_class
group by grp
