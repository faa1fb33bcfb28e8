-- How has each model's AUC moved over the last 30 days?
select model, date, n, label_coverage, roc_auc, roc_auc_low, roc_auc_high
from metrics
where slice = 'all' and date > latest_date() - 30
order by model, date;
