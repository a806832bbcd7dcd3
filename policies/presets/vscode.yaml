# Visual Studio Code: updates and extensions
network:
  allow:
    - update.code.visualstudio.com
    - marketplace.visualstudio.com
    - main.vscode-cdn.net
    - "*.vsassets.io"
