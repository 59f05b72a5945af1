-- Each call's price in dollars, which is null where it has none, and the tokens that it read cached.
SELECT
    request_index, is_reported, reads,
    input_cost(input_tokens, reads, writes, writes_1h, rate) + output_usd AS usd
FROM billed
