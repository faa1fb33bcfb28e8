-- How many rows each group has, from `grouped(grp, label, ...)`. A label of -1 is unknown, and -2 marks an invalid row.
with counted as (
    select
        grp,
        count(*) as n_rows,
        count(*) filter (label >= 0) as n,
        count(*) filter (label = -1) as n_unlabelled,
        count(*) filter (label = -2) as n_invalid
    from grouped
    group by grp
)
unpivot counted on columns(* exclude (grp)) into name metric value value
