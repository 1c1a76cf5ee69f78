# Reads expected.tsv, and then tshark's fields with a line for each packet. A field that occurs in
# several PDUs of a packet is a list. Exits with 1 unless all is well.

BEGIN {
  split("ICReq ICResp H2CTermReq C2HTermReq CapsuleCmd CapsuleResp H2CData C2HData - R2T", pdu_names, " ")
  GOOD = 1
  # The severity of an expert item that is an error. TCP's own remarks are below it.
  ERROR = 8388608
}

function fail(what) {
  if (++failures <= 20) print "FAIL " what
}

function list(name, items) { return split($column[name], items, ",") }

# How many items of a list are 1. Later versions of tshark write a flag as True.
function ones(name,    items, i, found) {
  for (i = list(name, items); i > 0; i--) found += items[i] == GOOD || items[i] == "True"
  return found + 0
}

# Each digest that a PDU announces must have been checked, and found good.
function check_digests(kind, field,    good) {
  good = ones("nvme-tcp." field ".status")
  seen["good " kind " digest"] += good
  if (good != ones("nvme-tcp.flags.pdu." field)) fail(packet " has a bad " kind " digest")
}

NR == FNR {
  if (/^[0-9]/) least[$2] = $1
  next
}

FNR == 1 {
  for (i = 1; i <= NF; i++) column[tolower($i)] = i
  next
}

{
  packet = "packet " $column["frame.number"]
  side = "connection " $column["tcp.stream"] ", from port " $column["tcp.srcport"]
  end = $column["tcp.seq"] - 1 + $column["tcp.len"]
  if ($column["tcp.len"] > 0 && end > sent[side]) sent[side] = end

  if ($column["_ws.malformed"] != "") fail(packet " is malformed: " $column["_ws.col.info"])
  for (i = list("_ws.expert.severity", items); i > 0; i--)
    if (items[i] >= ERROR) fail(packet ": " $column["_ws.expert.message"])
  check_digests("header", "hdgst")
  check_digests("data", "ddgst")

  for (i = list("nvme-tcp.plen", items); i > 0; i--) decoded[side] += items[i]
  for (i = list("nvme-tcp.type", items); i > 0; i--) {
    name = pdu_names[items[i] + 1]
    if (!(name in least)) fail(packet " has a PDU of type " items[i])
    seen[name]++
    pdus++
  }
  seen["C2HData with SUCCESS"] += ones("nvme-tcp.flags.pdu.data_success")
  for (i = split($column["_ws.col.info"], items, / *\| */); i > 0; i--) seen[items[i]]++
}

END {
  for (side in sent)
    if (decoded[side] != sent[side]) fail(side ": " decoded[side] + 0 " of " sent[side] " bytes were decoded")
  for (name in least)
    if (seen[name] < least[name]) fail(name ": found " seen[name] + 0 ", wanted at least " least[name])
  if (failures) exit 1
  printf "ok   %d PDUs, none malformed; %d header and %d data digests, all good\n",
    pdus, seen["good header digest"], seen["good data digest"]
}
