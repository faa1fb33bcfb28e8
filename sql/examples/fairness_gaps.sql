-- How differently are the groups of each slice treated? Gaps in recall and FPR test equalised odds.
select model, slice,
    max(recall) - min(recall) as recall_gap,
    arg_min(slice_value, recall) as lowest_recall,
    max(fpr) - min(fpr) as fpr_gap,
    arg_max(slice_value, fpr) as highest_fpr,
    min((tp + fp) / weight) / nullif(max((tp + fp) / weight), 0) as selection_rate_ratio
from pooled_metrics(latest_date() - 27, latest_date())
where slice <> 'all' and least(positives, negatives) >= 30
group by all
order by recall_gap desc;
