-- The operating points at which precision is defined.
create or replace view pr_curve as from curve_of(score_counts) where precision is not null;
