"""The language model, at its usual address: nothing here knows about tests."""

from collections.abc import AsyncIterator


class UnavailableError(Exception):
    """The model gave no complete answer."""


async def summarise(text: str) -> AsyncIterator[str]:
    # The SDK takes longer to import than the rest of the app, and only this route needs it.
    import openai

    try:
        async with openai.AsyncOpenAI(max_retries=0) as client:
            chunks = await client.chat.completions.create(
                model="gpt-4o-mini",
                messages=[
                    {"role": "system", "content": "Summarise the note in one sentence."},
                    {"role": "user", "content": text},
                ],
                stream=True,
            )
            async for chunk in chunks:
                if chunk.choices and (piece := chunk.choices[0].delta.content):
                    yield piece
    except openai.OpenAIError as error:
        raise UnavailableError("the model is unavailable") from error
