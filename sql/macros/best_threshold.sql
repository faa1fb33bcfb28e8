-- The best threshold over a range of dates. Goals: 'f1', 'youden', 'cost' (with fp_cost and fn_cost), and 'recall_at_precision' or 'recall_at_fpr' (with target).
create or replace macro best_threshold(first, last, goal := 'f1', target := null, fp_cost := 1, fn_cost := 1) as table
with judged as (
    select *,
        fp * fp_cost + fn * fn_cost as cost,
        case
            when goal = 'f1' then f1
            when goal = 'youden' then recall - fpr
            when goal = 'cost' then -(fp * fp_cost + fn * fn_cost)
            when goal in ('recall_at_precision', 'recall_at_fpr') and target is null then error('This goal needs target := a number.')
            when goal = 'recall_at_precision' then if(precision >= target, recall, null)
            when goal = 'recall_at_fpr' then if(fpr <= target, recall, null)
            else error('The goal is f1, youden, cost, recall_at_precision or recall_at_fpr.')
        end as merit
    from pooled_curve(first, last)
)

select * exclude (merit)
from judged
where merit is not null
qualify row_number() over (partition by model, slice, slice_value order by merit desc, threshold desc) = 1;
