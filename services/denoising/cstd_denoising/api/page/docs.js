// Swagger UI, with curl commands that save a binary answer and do not print it.

function savedAs({ url, body }) {
  const path = new URL(url, location).pathname;
  // The pattern lets nothing of a file's name into the command that a shell would act on.
  if (path.endsWith("/v1/denoise")) return `denoised${body?.name?.match(/(\.[a-z]\w*)?\.[a-z]\w*$/i)?.[0] ?? ""}`;
  if (path.endsWith("/v1/review")) return "review.ndjson";
  return path.endsWith("/image") ? "reference.png" : null;
}

window.ui = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  deepLinking: true,
  tryItOutEnabled: true,
  validatorUrl: null,
  requestInterceptor(request) {
    const name = savedAs(request);
    return Object.assign(request, name && { curlOptions: [`-o ${name}`] });
  },
});
