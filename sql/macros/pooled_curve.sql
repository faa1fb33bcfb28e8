-- The ROC and precision-recall curves of each model and group, pooled over a range of dates.
create or replace macro pooled_curve(first, last) as table
with chosen as (from score_counts where date between first::date and last::date),

pooled as (select *, null as date from pooled_bins(chosen))

select points.* exclude (date), coalesce(pooled.unsure, 0) as unsure
from curve_of(pooled) as points
left join pooled on points.model = pooled.model and points.slice = pooled.slice
    and points.slice_value is not distinct from pooled.slice_value and points.threshold = pooled.score_high;
