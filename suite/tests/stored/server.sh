#!/bin/sh
# The server that the stored files are of. It must go on answering as it did then.
tool='{"name":"greet","description":"Greets.","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}'
while IFS= read -r line; do
  case $line in *'"id":'*) ;; *) continue ;; esac
  id=${line#*'"id":'}
  case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"café","version":"1"}}' ;;
    *'"ping"'*) answer='"result":{}' ;;
    *'"tools/list"'*) answer='"result":{"tools":['$tool']}' ;;
    *'"greet"'*) answer='"result":{"content":[{"type":"text","text":"Grüß dich"}]}' ;;
    *) answer='"error":{"code":-32602,"message":"No"}' ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,%s}\n' "${id%%[,\}]*}" "$answer"
done
