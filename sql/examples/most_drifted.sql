-- What has moved furthest from its baseline on each model's latest date?
select model, date, feature, psi, js, ks, wasserstein
from drift
where slice = 'all' and reference = 'baseline'
qualify date = max(date) over (partition by model)
order by js desc;
