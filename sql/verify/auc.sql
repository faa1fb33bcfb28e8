-- Each group's exact ROC AUC: the share of (positive, negative) pairs in the right order, with ties counting half.
create or replace macro auc_in(source) as table
with at_each_score as (
    select
        grp,
        class,
        score,
        fsum(weight * positive::int) as positives,
        fsum(weight * (not positive)::int) as negatives
    from query_table(source)
    group by grp, class, score
),
with_lower as (
    select *, sum(negatives) over (partition by grp, class order by score) - negatives as negatives_below
    from at_each_score
)
select
    grp,
    class,
    fsum(positives * (negatives_below + negatives / 2)) / nullif(fsum(positives) * fsum(negatives), 0) as roc_auc
from with_lower
group by grp, class
