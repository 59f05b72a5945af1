"""Every reader. A file goes to the first that recognizes it."""

from agenttrace.ingestion.readers import (
    atif,
    bailian,
    catraces,
    claude_code,
    codex,
    gemini_cli,
    langfuse,
    litellm,
    mini_swe_agent,
    mooncake,
    openhands,
    otel,
    pi,
    prompt_log,
    table,
    tracelab,
    weka,
)

READERS = {
    reader.format: reader
    for reader in (
        catraces.READER,
        claude_code.READER,
        weka.READER,
        bailian.READER,
        mooncake.DELTA_READER,
        mooncake.READER,
        atif.READER,
        codex.READER,
        gemini_cli.READER,
        pi.READER,
        mini_swe_agent.READER,
        openhands.READER,
        tracelab.READER,
        langfuse.READER,
        otel.READER,
        litellm.READER,
        prompt_log.READER,
        # Last, since many logs can also be taken for tables.
        table.READER,
    )
}
