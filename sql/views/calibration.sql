-- Mean score against positive rate in ten equal-width bins, for models that give probabilities.
create or replace view calibration as
select model, date, slice, slice_value,
    (decile_of(counts.score_high) - 1) / 10 as score_low,
    decile_of(counts.score_high) / 10 as score_high,
    sum(positives) as positives,
    sum(negatives) as negatives,
    sum(score_sum) / sum(positives + negatives) as mean_score,
    sum(positives) / sum(positives + negatives) as positive_rate
from score_counts as counts
semi join (from metrics where slice = 'all' and score_type = 'probability') using (model, date)
where positives + negatives > 0
group by model, date, slice, slice_value, decile_of(counts.score_high);
