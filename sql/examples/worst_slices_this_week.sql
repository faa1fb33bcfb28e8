-- Which slices ranked worst over the last seven dates?
select model, slice, slice_value, n, roc_auc, roc_auc_error, precision, recall
from pooled_metrics(latest_date() - 6, latest_date())
where slice <> 'all' and least(positives, negatives) >= 30
order by roc_auc
limit 20;
