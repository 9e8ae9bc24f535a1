// Starts `kina lsp` for the Kina files that are open.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("kina").get("path"), args: ["lsp"] };
  client = new LanguageClient("kina", "Kina", server, {
    documentSelector: [{ scheme: "file", language: "kina" }],
    synchronize: { fileEvents: workspace.createFileSystemWatcher("**/*.{kina,mlir,onnx}") },
  });
  return client.start();
};

exports.deactivate = () => client?.stop();
