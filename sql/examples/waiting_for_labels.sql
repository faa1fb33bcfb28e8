-- What do we expect of the dates whose labels are still coming?
select model, date, partitions.label_coverage, estimates.roc_auc as expected_auc, roc_auc_low, roc_auc_high
from partitions
join estimates using (model, date)
where slice = 'all' and partitions.label_coverage < 1
order by date desc, model
limit 30;
