FROM python:3-slim
WORKDIR /app
RUN echo "Final figures" > report.txt && echo "Rough figures" > draft.txt
