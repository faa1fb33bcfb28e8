-- Exact operating points for each model, date and group, from (0, 0) to (1, 1).
create or replace view roc_curve as from curve_of(score_counts);
