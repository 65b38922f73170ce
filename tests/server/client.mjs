// Sends each input line (method, URL, content type, framing, Base64 body) with fetch.
import { readFileSync } from "node:fs";

for (const line of readFileSync(0, "utf8").split("\n")) {
  const [method, url, contentType, framing, encodedBody] = line.split("\t");
  const content = Buffer.from(encodedBody, "base64");
  const body = content.length === 0 ? null : framing === "chunked" ? new Blob([content]).stream() : content;
  const headers = { Authorization: process.env.AUTHORIZATION, "Content-Type": contentType };
  const response = await fetch(url, { method, headers, body, duplex: "half" });
  console.log(`${await response.text()}\t${response.status}`);
}
