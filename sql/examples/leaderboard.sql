-- Which models did best over the last four weeks?
select model, n, roc_auc, roc_auc_error, log_loss, f1
from pooled_metrics(latest_date() - 27, latest_date())
where slice = 'all'
order by roc_auc desc nulls last;
