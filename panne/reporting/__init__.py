"""Tables as text, HTML, LaTeX and Markdown, and figures."""
