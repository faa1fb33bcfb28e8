-- Neither null nor NaN. On Parquet, isnan() alone can miss a NaN: DuckDB answers it from a min and max that leave NaN out.
create or replace macro is_number(x) as x is not null and hash(x::double) <> hash('nan'::double);
