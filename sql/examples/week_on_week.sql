-- Which groups lost most AUC against the week before?
select now.model, now.slice, now.slice_value, before.roc_auc as last_week, now.roc_auc as this_week,
    now.roc_auc - before.roc_auc as change
from pooled_metrics(latest_date() - 6, latest_date()) as now
join pooled_metrics(latest_date() - 13, latest_date() - 7) as before
    on now.model = before.model and now.slice = before.slice and now.slice_value is not distinct from before.slice_value
where least(now.positives, now.negatives) >= 30
order by change
limit 20;
