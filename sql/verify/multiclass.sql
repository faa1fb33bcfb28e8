-- The figures of a model of several classes, from `grouped(grp, label, weight, scores, prediction)`.
-- `$classes` are their names.
with labelled as (
    select grp, label, weight, scores, if($logged, prediction, list_position(scores, list_max(scores)) - 1) as predicted
    from grouped
    where label >= 0
),
scored as (
    from labelled where list_count(scores) = len($classes)
),
against_the_rest as (
    select grp, class, label = class as positive, weight, scores[class + 1] as score
    from scored, range(len($classes)) as classes (class)
),
of_true_class as (
    select grp, weight, scores[label + 1] as probability from scored where not $raw
)
select grp, $classes[label + 1] || ' predicted as ' || $classes[predicted + 1] as metric, fsum(weight) as value
from labelled
group by grp, label, predicted
union all
select grp, 'roc_auc', avg(roc_auc) from auc_in(against_the_rest) group by grp
union all
select grp, 'log_loss', fsum(-weight * ln(least(greatest(probability, 2 ** -52), 1 - 2 ** -52))) / nullif(fsum(weight), 0)
from of_true_class
group by grp
