-- Do scores of about 0.3 come true 30% of the time?
select model, score_low, score_high,
    sum(positives + negatives) as n,
    sum(mean_score * (positives + negatives)) / n as mean_score,
    sum(positives) / n as positive_rate
from calibration
where slice = 'all' and date > latest_date() - 7
group by model, score_low, score_high
order by model, score_low;
