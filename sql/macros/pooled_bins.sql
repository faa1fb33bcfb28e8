-- The labelled rows of a relation shaped like score_counts, pooled over its dates into bins that do not overlap.
create or replace macro pooled_bins(counts) as table
with given as not materialized (from query_table(counts)),

bins as (
    select *, greatest(score_high, high) as edge, only_score is null as is_wide from placed_bins(given)
),

-- A bin's rows stand at its middle. An edge of one date is exact unless it lies inside a bin of another.
events as (
    select model, slice, slice_value, score_low,
        case event
            when 'rows' then greatest(low / 2 + high / 2, nextafter(low, high))
            when 'edge' then edge
            when 'opens' then nextafter(low, high)
            else high
        end as score,
        if(event = 'rows', positives, 0) as positives,
        if(event = 'rows', negatives, 0) as negatives,
        event = 'edge' as is_edge,
        (event = 'opens')::int - (event = 'closes')::int as opened,
        opened * (bins.positives + bins.negatives) as opened_weight
    from (select *, unnest(if(is_wide, ['rows', 'edge', 'opens', 'closes'], ['rows', 'edge'])) as event from bins) as bins
),

swept as (
    select model, slice, slice_value, score,
        min(min(score_low)) over whole as lowest,
        sum(positives) as own_positives,
        sum(negatives) as own_negatives,
        sum(own_positives) over whole as all_positives,
        sum(own_negatives) over whole as all_negatives,
        bool_or(is_edge) as at_edge,
        if(sum(sum(opened)) over upwards > 0, sum(sum(opened_weight)) over upwards, 0) as unsure
    from events
    group by model, slice, slice_value, score
    window whole as (partition by model, slice, slice_value), upwards as (whole order by score rows unbounded preceding)
),

with_exact_edge as (
    select *, min(score) filter (at_edge and unsure = 0) over downwards as exact_edge
    from swept
    window downwards as (partition by model, slice, slice_value order by score desc rows unbounded preceding)
),

-- Where over 2% of a class lies between two exact edges, an inexact one is of use if it is unsure of a tenth at most.
with_kept as (
    select *,
        at_edge and (
            unsure = 0
            or unsure <= sum(own_positives + own_negatives) over stretch / 10
            and (sum(own_positives) over stretch > all_positives / 50 or sum(own_negatives) over stretch > all_negatives / 50)
        ) as is_kept
    from with_exact_edge
    window stretch as (partition by model, slice, slice_value, exact_edge)
),

merged as (
    select model, slice, slice_value, score_high, any_value(lowest) as lowest,
        sum(own_positives) as positives, sum(own_negatives) as negatives, any_value(unsure) filter (is_kept) as unsure
    from (
        select *, min(score) filter (is_kept) over downwards as score_high
        from with_kept
        window downwards as (partition by model, slice, slice_value order by score desc rows unbounded preceding)
    )
    group by model, slice, slice_value, score_high
)

select model, slice, slice_value,
    lag(score_high, 1, lowest) over (partition by model, slice, slice_value order by score_high) as score_low,
    score_high, positives, negatives, unsure
from merged
where positives + negatives > 0;
