#include <QObject>

class Camera : public QObject {
    Q_OBJECT
};

#include "main.moc"

int main() { return qstrcmp(Camera().metaObject()->className(), "Camera"); }
