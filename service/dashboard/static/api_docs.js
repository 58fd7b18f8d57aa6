// Without `validatorUrl: null`, Swagger UI would show the schema to its makers' server.
SwaggerUIBundle({ url: "/openapi.json", dom_id: "#swagger", deepLinking: true, validatorUrl: null });

const { classList, dataset } = document.documentElement;
const followTheme = () => classList.toggle("dark-mode", dataset.theme === "dark");
followTheme();
addEventListener("themechange", followTheme);
