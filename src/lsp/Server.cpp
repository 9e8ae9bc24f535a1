// The protocol's messages, on LLVM's transport. They are answered one at a time, in order.
#include "lsp/Server.h"

#include "format/Format.h"
#include "lsp/Document.h"

#include "llvm/Support/LSP/Transport.h"

#include <map>
#include <poll.h>
#include <unistd.h>

namespace kina::lsp {
namespace {

using namespace protocol;
namespace json = llvm::json;

/// Standard input. Before it waits for a message, it calls `whenIdle` until that has nothing to do,
/// so that a burst of keystrokes is checked once.
class Input : public JSONTransportInput {
public:
  explicit Input(std::function<bool()> whenIdle) : whenIdle(std::move(whenIdle)), file(stdin) {
    // What a buffer held would be hidden from `poll`.
    setvbuf(stdin, nullptr, _IONBF, 0);
  }

  bool hasError() const override { return file.hasError(); }
  bool isEndOfInput() const override { return file.isEndOfInput(); }
  LogicalResult readDelimitedMessage(std::string &) override { return failure(); }
  LogicalResult readStandardMessage(std::string &message) override {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    while (poll(&input, 1, 0) == 0 && whenIdle()) {
    }
    return file.readStandardMessage(message);
  }

private:
  std::function<bool()> whenIdle;
  JSONTransportInputOverFile file;
};

/// The parameters of a message of which only the document matters.
using DocumentParams = DocumentSymbolParams;

class Server {
public:
  Server()
      : transport(std::make_unique<Input>([this] { return checkOne(); }), llvm::outs()),
        handler(transport), publish(handler.outgoingNotification<PublishDiagnosticsParams>(
                                "textDocument/publishDiagnostics")) {
    handler.method("initialize", this, &Server::initialize);
    handler.method("shutdown", this, &Server::shutdown);
    handler.notification("textDocument/didOpen", this, &Server::open);
    handler.notification("textDocument/didChange", this, &Server::change);
    handler.notification("textDocument/didSave", this, &Server::checkAll);
    handler.notification("workspace/didChangeWatchedFiles", this, &Server::checkAll);
    handler.notification("textDocument/didClose", this, &Server::close);
    handler.method("textDocument/hover", this, &Server::answer<hoverAt>);
    handler.method("textDocument/definition", this, &Server::answer<definitionAt>);
    handler.method("textDocument/completion", this, &Server::answer<completionsAt>);
    handler.method("textDocument/formatting", this, &Server::format);
  }

  llvm::Error run() {
    llvm::consumeError(transport.run(handler));
    return isShutDown ? llvm::Error::success()
                      : llvm::createStringError("the editor left without asking for a shutdown");
  }

private:
  void initialize(const NoParams &, Callback<json::Value> reply) {
    json::Object sync{
        {"openClose", true}, {"change", int(TextDocumentSyncKind::Incremental)}, {"save", true}};
    json::Object capabilities{
        {"textDocumentSync", std::move(sync)},
        {"hoverProvider", true},
        {"definitionProvider", true},
        {"completionProvider", json::Object{{"triggerCharacters", json::Array{"."}}}},
        {"documentFormattingProvider", true}};
    reply(json::Object{{"capabilities", std::move(capabilities)},
                       {"serverInfo", json::Object{{"name", "kina"}}}});
  }

  void shutdown(const NoParams &, Callback<json::Value> reply) {
    isShutDown = true;
    documents.clear();
    reply(nullptr);
  }

  Document *find(const URIForFile &uri) {
    auto found = documents.find(uri);
    return found == documents.end() ? nullptr : &found->second;
  }

  void open(const DidOpenTextDocumentParams &params) {
    const TextDocumentItem &item = params.textDocument;
    documents[item.uri] = {item.uri, item.text, item.version};
  }

  void change(const DidChangeTextDocumentParams &params) {
    Document *document = find(params.textDocument.uri);
    if (!document)
      return;
    std::string &text = document->text;
    for (const TextDocumentContentChangeEvent &edit : params.contentChanges) {
      size_t begin = edit.range ? offsetOf(text, edit.range->start) : 0;
      size_t end = edit.range ? offsetOf(text, edit.range->end) : text.size();
      text.replace(begin, std::max(begin, end) - begin, edit.text);
    }
    document->version = params.textDocument.version;
    document->needsCheck = true;
  }

  /// Imports are read from the disk, so any document may depend on a file that has changed.
  void checkAll(const NoParams &) {
    for (Document &document : llvm::make_second_range(documents))
      document.needsCheck = true;
  }

  void close(const DidCloseTextDocumentParams &params) {
    if (const Document *document = find(params.textDocument.uri))
      publish({document->uri, document->version});
    documents.erase(params.textDocument.uri);
  }

  /// Whether there was one to check.
  bool checkOne() {
    for (Document &document : llvm::make_second_range(documents)) {
      if (!std::exchange(document.needsCheck, false))
        continue;
      PublishDiagnosticsParams params(document.uri, document.version);
      params.diagnostics = check(document);
      publish(params);
      return true;
    }
    return false;
  }

  template <auto Query>
  void answer(const TextDocumentPositionParams &params, Callback<json::Value> reply) {
    const Document *document = find(params.textDocument.uri);
    reply(document ? json::Value(Query(*document, params.position)) : json::Value(nullptr));
  }

  /// A text with syntax errors gets no edits. The editor already shows those.
  void format(const DocumentParams &params, Callback<json::Value> reply) {
    std::vector<TextEdit> edits;
    if (const Document *document = find(params.textDocument.uri)) {
      StringRef text = document->text;
      std::optional<std::string> formatted =
          llvm::expectedToOptional(format::formatFile({text, document->uri.file()}));
      if (formatted && *formatted != text)
        edits.push_back({rangeOf(text, text), *formatted});
    }
    reply(json::Value(edits));
  }

  JSONTransport transport;
  MessageHandler handler;
  OutgoingNotification<PublishDiagnosticsParams> publish;
  std::map<URIForFile, Document> documents;
  bool isShutDown = false;
};

} // namespace

llvm::Error serve() { return Server().run(); }

} // namespace kina::lsp
