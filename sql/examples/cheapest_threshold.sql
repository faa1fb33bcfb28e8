-- Which threshold would have cost least, if a miss costs twenty false alarms?
select model, threshold, cost, precision, recall
from best_threshold(latest_date() - 27, latest_date(), goal := 'cost', fp_cost := 1, fn_cost := 20)
where slice = 'all'
order by model;
