-- What was each model's AUC in each month? Pooled, since a mean of daily AUCs is not an AUC.
select key.model as model, key.month as month, positives, negatives, roc_auc, roc_auc_error
from pooled_auc({model: model, month: date_trunc('month', date)::date}, slice = 'all')
order by model, month;
