"""An editor for `kina lsp`: pygls's client, with calls that wait for their answers."""

import asyncio
from pathlib import Path

from harness import KINA
from lsprotocol import types
from pygls.lsp.client import LanguageClient

CURSOR = "‸"
PATIENCE_SECONDS = 60


def position_of(before: str) -> types.Position:
    """Where this text ends."""
    *earlier, last = before.replace("\r\n", "\n").split("\n")
    return types.Position(len(earlier), len(last.encode("utf-16-le")) // 2)


def text_in(text: str, span: types.Range) -> str:
    """Of a range that is on one line."""
    assert span.start.line == span.end.line
    line = text.splitlines()[span.start.line].encode("utf-16-le")
    return line[2 * span.start.character : 2 * span.end.character].decode("utf-16-le")


class Editor:
    """Has one file open at a time."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.client = LanguageClient("editor", "1")
        self.published: asyncio.Queue = asyncio.Queue()
        self.uri: str | None = None
        self.version = 0

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def receive(params):
            self.published.put_nowait(params)

        self.wait(self.client.start_io(str(KINA), "lsp"))
        self.capabilities = self.wait(
            self.client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
        ).capabilities
        self.client.initialized(types.InitializedParams())

    def wait(self, awaitable):
        return self.loop.run_until_complete(asyncio.wait_for(awaitable, PATIENCE_SECONDS))

    def quit(self) -> int:
        """Gives the server's exit status."""
        self.wait(self.client.shutdown_async(None))
        self.client.exit(None)
        status = self.wait(self.client._server.wait())
        self.wait(self.client.stop())
        self.loop.close()
        return status

    @property
    def document(self) -> types.TextDocumentIdentifier:
        return types.TextDocumentIdentifier(self.uri)

    def open(self, path: Path, text: str) -> types.Position:
        """Gives the place of the text's CURSOR, which is not sent."""
        if self.uri:
            self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.document))
        self.uri, self.version = path.as_uri(), self.version + 1
        item = types.TextDocumentItem(self.uri, "kina", self.version, text.replace(CURSOR, ""))
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        return position_of(text.partition(CURSOR)[0])

    def edit(self, start: types.Position, end: types.Position, text: str) -> None:
        self.version += 1
        self.client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(version=self.version, uri=self.uri),
                [types.TextDocumentContentChangePartial(types.Range(start, end), text)],
            )
        )

    def errors(self) -> list[types.Diagnostic]:
        """The next that are published for the latest text."""
        while (params := self.wait(self.published.get())).version != self.version:
            pass
        return list(params.diagnostics)

    def hover(self, position: types.Position) -> types.Hover | None:
        params = types.HoverParams(self.document, position)
        return self.wait(self.client.text_document_hover_async(params))

    def definition(self, position: types.Position) -> types.Location | None:
        params = types.DefinitionParams(self.document, position)
        return self.wait(self.client.text_document_definition_async(params))

    def completions(self, position: types.Position) -> dict[str, types.CompletionItem]:
        params = types.CompletionParams(self.document, position)
        items = self.wait(self.client.text_document_completion_async(params))
        return {item.label: item for item in sorted(items, key=lambda item: item.sort_text)}

    def formatting(self) -> list[types.TextEdit]:
        params = types.DocumentFormattingParams(self.document, types.FormattingOptions(4, True))
        return list(self.wait(self.client.text_document_formatting_async(params)))
